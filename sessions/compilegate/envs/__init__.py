"""From pin files to an interpreter that holds exactly those versions."""
