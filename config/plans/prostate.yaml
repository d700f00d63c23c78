# Three seeds, and the usual rule: hold after 5 s in all beyond 3 mm.
label: Example prostate
patient_position: HFS
markers:                   # room axes (X, Y, Z) from the isocentre; `kvtrack plan import` writes these from DICOM
  - {position_mm: [-13.0, 9.0, -3.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [12.0, 3.0, 5.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [1.0, -12.0, -2.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
gate:                      # in the patient's directions: + is left, superior, anterior
  tolerance_mm: 3
  grace_s: 5               # a warning first
  outer_limit_mm: 5        # holds at once
  resume: manual
