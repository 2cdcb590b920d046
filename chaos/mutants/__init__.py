"""The app on builds that each lack one safeguard, to show that the checker notices."""
