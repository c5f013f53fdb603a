"""Rules that steer an item list: boosts, pins and fatigue."""
