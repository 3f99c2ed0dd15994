for (const section of document.querySelectorAll(".frames:has(.slide)")) {
  const slider = section.querySelector("input");
  const camera = section.querySelector("select");
  const slides = section.querySelectorAll(".slide");

  const show = () => {
    slides.forEach((slide, index) => (slide.hidden = index !== slider.valueAsNumber));
    for (const figure of section.querySelectorAll("figure")) {
      figure.hidden = figure.dataset.side !== camera.value;
    }
    section.querySelector("output").textContent = slides[slider.valueAsNumber].dataset.label;
  };

  for (const button of section.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      slider.stepUp(Number(button.dataset.step));
      show();
    });
  }
  section.addEventListener("input", show);
  // After Back, the browser puts the controls back as they were, and sends no input event.
  addEventListener("pageshow", show);
  show();
}

for (const button of document.querySelectorAll(".setting button")) {
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    // navigator.clipboard is missing where a rig serves the page over plain HTTP.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
