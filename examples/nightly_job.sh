#!/bin/sh
# From exported tables to scores, a model to keep and a report.
# `python sample_tables.py` writes tables to try it on.
set -e

# Once: train on a labelled month. The model remembers how its tables were read.
fastgda pretrain june/accounts.csv june/payments.csv --label-column verdict --unknown-nodes drop --out model

# Every night: writes tonight/scores.csv and tonight/report.html, and saves the run beside them.
fastgda adapt model today/accounts.csv today/payments.csv --out tonight --overwrite --threshold 0.8

# When labels arrive.
fastgda evaluate tonight reviews.csv
