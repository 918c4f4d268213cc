"""What `explain` reports: a program's calls, their plans and schedules, and what those imply."""
