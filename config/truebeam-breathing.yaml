# A Varian TrueBeam with triggered kV frames and an external breathing signal, for plans such as
# plans/liver-breathing-signal.yaml. Triggered kV alone needs only the plan: see plans/prostate-triggered.yaml.

mode: phantom              # `commissioned` once the imager is calibrated and every delay is measured

imager:
  driver: folder
  machine: varian-truebeam
  path: /srv/kv/incoming
  # delay_ms: 120          # from the exposure to the file's appearance, as you have measured it
  # angle_delay_ms: 0      # how much older than the exposure the frame's gantry angle is

breathing:                 # docs/protocol.md specifies the datagram
  port: 1402
  # host: 192.0.2.1        # to listen beyond this computer, give its own address
  # sender: 192.0.2.2      # and the sensor's
  # delay_ms: 30           # from the breath to its datagram's arrival

outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}   # with triggered kV, the receiver must know packet version 2

record:
  directory: /var/lib/kvtrack
