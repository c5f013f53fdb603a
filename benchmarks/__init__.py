"""Speed and accuracy benchmarks. Real data sets are read from the directory in KITHREC_DATA."""
