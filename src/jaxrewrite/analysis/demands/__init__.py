"""What a function and its callees demand of their inputs: ranks, kinds of number, and axes that are one axis.

The rest of `analysis` proves facts forwards, from the inputs. This goes backwards, and only guesses. The checker makes
its inputs from it, and a port states what it takes from it as an assumption.
"""
