# The seven surgemes of the DESK peg transfer. A gesture's id is its place in this list.
name: peg_transfer
gestures:
  - none
  - approach_peg
  - align_and_grasp
  - lift_peg
  - get_together
  - exchange
  - approach_pole
  - align_and_place
