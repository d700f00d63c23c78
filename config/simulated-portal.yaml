# No linac needed: after 70 s a prostate slides along the kV beam, and the MV frames catch it.
# Run it as simulated.yaml says.

mode: phantom
imager:
  driver: simulated        # it gives the MV frames and the breathing signal too: docs/simulator.md
  machine: varian-truebeam
  columns: 512
  rows: 512
  faults: [{kind: slide, at_s: 70}]
  arcs:
    - {speed_deg_s: 6, rate_hz: 5, duration_s: 35, pause_s: 5}   # the CBCT
    - {speed_deg_s: -2, rate_hz: 5, portal_hz: 4, stops_on_hold: true, duration_s: 180}
plan: plans/prostate.yaml
outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}
record: {directory: records}
