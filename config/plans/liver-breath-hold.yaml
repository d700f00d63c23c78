# Planned in breath hold. The beam is permitted in each hold that reaches the planned level.
label: Example liver, breath hold
patient_position: HFS
planned_at: breath-hold    # couch shifts are judged by the holds, not by the breathing between them
markers:
  - {position_mm: [-15.0, 16.0, 8.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [17.0, 2.0, -9.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [-2.0, -18.0, 1.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
gate:
  tolerance_mm: 3
  resume: automatic
