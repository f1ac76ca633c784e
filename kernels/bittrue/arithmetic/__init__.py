"""Every rounding rule, once, and the profiles that choose among them.

Rules are written in a small part of numpy: operators, `astype`, `np.where`, `np.clip` and a few
ufuncs, with every change of type spelled out. The native backend calls the same functions on its
own vector values to generate code, so a rule must not branch on the values that it is given.
"""
