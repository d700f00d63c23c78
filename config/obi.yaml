# A Varian OBI (Clinac or Trilogy) whose .hnd frames are saved to a share.
# `kvtrack check` validates this file and prints every value; docs/site.md explains each key.

mode: phantom              # `commissioned` once both steps of `kvtrack calibrate` have passed

imager:
  driver: folder
  machine: varian-obi
  path: /srv/kv/incoming
  # delay_ms: 120          # from the exposure to the file's appearance; `commissioned` needs it measured
  # angle_delay_ms: 0      # and how much older than the exposure the frame's gantry angle is
  # An .hnd file does not settle these. They are starting points: `kvtrack calibrate` proves or refutes the signs.
  mirror: none
  panel_lng_sign: 1

  frame_rate_hz: 10        # times saved scans, whose files hold only whole seconds; live frames are timed on arrival

# With no `plan` here the beam is held until `kvtrack ctl load-plan`.

gate:                      # for plans that bring no gate of their own
  tolerance_mm: 3
  resume: manual

outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}               # docs/protocol.md; try `kvtrack controller`

record:
  directory: /var/lib/kvtrack
