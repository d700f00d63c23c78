# No linac needed: a drifting prostate on a simulated XVI. It records beside this file, so work in a copy of this folder.
# In three terminals:
#
#   kvtrack controller --phantom
#   kvtrack run simulated.yaml
#   kvtrack ctl status --site simulated.yaml      and then: kvtrack ctl resume --site simulated.yaml

mode: phantom
imager: {driver: simulated}   # docs/simulator.md
plan: plans/prostate.yaml
outputs:
  - {driver: udp, host: 127.0.0.1, port: 1400}
record: {directory: records}
