"""The peg-transfer simulator and its renderer."""
