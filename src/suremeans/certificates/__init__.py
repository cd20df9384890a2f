"""Proved lower bounds on the optimal cost.

Each method has a formula that turns some numbers, its multipliers, into a lower bound. Any
multipliers give a true bound, and good ones give a tight one. `check` evaluates the formulas, and
is all that has to be trusted. The other modules search for good multipliers: a mistake there can
weaken a bound, but `verify` lets no false one pass. Start reading at `prove`.
"""
