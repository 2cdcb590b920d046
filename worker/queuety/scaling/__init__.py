"""The backlog and the rule that sizes a pool from it. This is what the operator imports."""
