"""What turns Python into machine code: the decorators, their cache, and explicit vectors."""
