"""The orienteering problem: the largest prize within a limit on the tour's length."""
