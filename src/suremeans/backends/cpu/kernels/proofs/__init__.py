"""The loops behind the certificates and the exact laws of the lab."""
