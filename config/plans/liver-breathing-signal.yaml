# Free breathing, gated round exhale. An external signal follows the breath between triggered kV frames.
label: Example liver, breathing signal
patient_position: HFS
planned_at: exhale
markers:
  - {position_mm: [-15.0, 16.0, 8.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [17.0, 2.0, -9.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
  - {position_mm: [-2.0, -18.0, 1.0], shape: cylinder, diameter_mm: 1.0, length_mm: 3.0}
imaging:
  kv_interval_s: 3         # the site file needs a `breathing` section, or the beam stays held
gate:
  tolerance_mm: {lr: 3, si: [-5, 3], ap: 3}
  resume: automatic
