cam0:
  camera_model: pinhole
  intrinsics: [14, 14, 8.0, 6.0]
  distortion_model: radtan
  distortion_coeffs: [-0.1, 0, 0, 0]
  resolution: [16, 12]
  rostopic: /davis/left/image_raw
