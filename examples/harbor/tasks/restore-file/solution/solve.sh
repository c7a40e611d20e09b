#!/bin/bash
set -eu
git checkout HEAD~1 -- notes.txt
