#!/bin/sh
# On PATH as kubectl_complete-busymount, this has kubectl complete `kubectl busymount`.
exec kubectl-busymount __complete "$@"
