# Free breathing, gated round exhale, where it was planned.
label: Example lung, gated at exhale
patient_position: HFS
planned_at: exhale         # couch shifts are judged by the exhale level, not by the breathing mean
markers:
  - {position_mm: [-10.0, 11.0, 6.0], shape: coil, diameter_mm: 0.9, length_mm: 4.0}
  - {position_mm: [12.0, 2.0, -7.0], shape: coil, diameter_mm: 0.9, length_mm: 4.0}
  - {position_mm: [-2.0, -13.0, 1.0], shape: coil, diameter_mm: 0.9, length_mm: 4.0}
gate:
  tolerance_mm: {lr: 3, si: [-5, 3], ap: 3}   # further inferior, the way that a breath goes
  # judge: predicted       # with motion.predict_ms in the site file set to the measured latency
  resume: automatic
