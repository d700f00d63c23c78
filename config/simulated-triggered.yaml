# No linac needed: a prostate with one kV frame every 3 s, or sooner when the service asks.
# Run it as simulated.yaml says.

mode: phantom
imager:
  driver: simulated        # it gives the MV frames and the breathing signal too: docs/simulator.md
  machine: varian-truebeam
  columns: 512
  rows: 512
  motion: prostate
  arcs:
    - {speed_deg_s: 6, rate_hz: 5, duration_s: 35, pause_s: 5}   # the CBCT
    - {speed_deg_s: -2, kv_interval_s: 3, on_demand: true, mv_on: true, duration_s: 180}
plan: plans/prostate-triggered.yaml
outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}
record: {directory: records}
