# Three seeds, with a triggered kV frame every 3 s during treatment. The CBCT before it is still continuous.
label: Example prostate, triggered kV
patient_position: HFS
markers:
  - {position_mm: [-13.0, 9.0, -3.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [12.0, 3.0, 5.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [1.0, -12.0, -2.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
imaging:
  kv_interval_s: 3         # the longest time between kV frames; the position coasts in between
gate:
  tolerance_mm: 3
  resume: manual
