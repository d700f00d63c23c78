# An Elekta XVI whose .his frames are saved to a share.
# `kvtrack check` validates this file and prints every value; docs/site.md explains each key.

mode: phantom              # `commissioned` once both steps of `kvtrack calibrate` have passed

imager:
  driver: folder
  machine: elekta-xvi
  path: /srv/kv/incoming   # above the patients' folders, whose IDs stay out of the logs
  # delay_ms: 120          # from the exposure to the file's appearance; `commissioned` needs it measured
  # angle_delay_ms: 0      # and how much older than the exposure the frame's gantry angle is
  # A .his file holds no angle. If _Frames.xml is written only after the scan, feed the angles (docs/formats.md):
  # angle_feed: {port: 1401, frame_delay_ms: 100}
  # panel_offset_mm: [0, 0]

# With no `plan` here the beam is held until `kvtrack ctl load-plan`.
# XVI frames hold no couch position: enter shifts with `kvtrack ctl couch`.

gate:                      # for plans that bring no gate of their own
  tolerance_mm: 3
  resume: manual

outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}               # docs/protocol.md; try `kvtrack controller`

record:
  directory: /var/lib/kvtrack
