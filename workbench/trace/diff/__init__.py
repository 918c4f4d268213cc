"""`opscope diff A.trace B.trace`: where two runs part."""
