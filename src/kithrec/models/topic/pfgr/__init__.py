"""PFGR (Xiao et al., 2020): a topic model of the item choices of a group's members."""
