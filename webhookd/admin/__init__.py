"""The commands for a running installation: wait, status, doctor, report, pause, resume and rotate."""
