#!/bin/sh
# Records a fresh identity and this sandbox's variables. Each kernel sees the change before its
# next cell, takes the variables and reseeds its random generators.
set -eu
umask 077
state=/run/torpor-interpreter
[ -d $state ] || mkdir -p $state
read -r identity </proc/sys/kernel/random/uuid
env -0 TORPOR_IDENTITY="$identity" >$state/environment.new
exec mv $state/environment.new $state/environment
