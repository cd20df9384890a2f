"""The loops behind the seedings."""
