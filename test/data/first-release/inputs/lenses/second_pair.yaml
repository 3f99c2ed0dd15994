cam0:
  camera_model: pinhole
  intrinsics: [30, 30, 16.0, 12.0]
  distortion_model: radtan
  distortion_coeffs: [-0.1, 0, 0, 0]
  resolution: [32, 24]
  rostopic: /left/rgb/image
cam1:
  camera_model: pinhole
  intrinsics: [14, 14, 8.0, 6.0]
  distortion_model: radtan
  distortion_coeffs: [-0.1, 0, 0, 0]
  resolution: [16, 12]
  rostopic: /left/dvs/events
  T_cn_cnm1: [[1, 0, 0, -0.05], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
