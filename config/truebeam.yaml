# A Varian TrueBeam whose kV frames are saved as .xim files to a share.
# `kvtrack check` validates this file and prints every value; docs/site.md explains each key.

mode: phantom              # `commissioned` once both steps of `kvtrack calibrate` have passed

imager:
  driver: folder
  machine: varian-truebeam
  path: /srv/kv/incoming   # sub-folders are watched too; files already there are never used
  # delay_ms: 120          # from the exposure to the file's appearance; `commissioned` needs it measured
  # angle_delay_ms: 0      # and how much older than the exposure the frame's gantry angle is

# With no `plan` here the beam is held until `kvtrack ctl load-plan`.

gate:                      # for plans that bring no gate of their own
  tolerance_mm: 3
  resume: manual

outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}               # docs/protocol.md; try `kvtrack controller`
  # - {driver: udp, host: 127.0.0.1, port: 1401, format: kim}
  # - {driver: serial, device: /dev/ttyUSB0, baud: 115200}

record:
  directory: /var/lib/kvtrack
  frames: false            # true also keeps every frame, at 1.5 MB or more each
