#!/usr/bin/env bash
# Asks a registry which snapshots suit a student's score. The server's reflection stands in for the protos.
#
#   zpdrl serve &
#   examples/select.sh 127.0.0.1:50051 acrobot -300 ahead:5
set -euo pipefail
usage="usage: select.sh HOST:PORT TEACHER SCORE [STRATEGY]"
address=${1:?$usage} teacher=${2:?$usage} score=${3:?$usage} strategy=${4:-zone}

grpcurl -plaintext -emit-defaults -d @ "$address" zpdrl.v1.TeacherRegistry/SelectTeacher <<JSON
{"teacher": "$teacher", "reward": $score, "strategy": "$strategy"}
JSON
