"""The verdict, calibration and identifiability: functions of arrays, so that they serve every method."""
