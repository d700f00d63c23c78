# A Varian TrueBeam that saves its MV (portal) frames too. They show the moves along the kV beam that kV cannot see.
# Use any plan. docs/site.md explains each key.

mode: phantom              # `commissioned` once both panels are calibrated and their delays are measured

imager:
  driver: folder
  machine: varian-truebeam
  path: /srv/kv/incoming
  # delay_ms: 120          # from the exposure to the file's appearance, as you have measured it
  # angle_delay_ms: 0      # how much older than the exposure the frame's gantry angle is

portal:                    # the same drivers and keys as `imager`
  driver: folder
  machine: varian-truebeam
  path: /srv/mv/incoming   # a folder of its own
  # delay_ms: 180
  # angle_delay_ms: 0

outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}

record:
  directory: /var/lib/kvtrack
