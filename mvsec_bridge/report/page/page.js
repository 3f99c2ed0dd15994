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
  show();
}
