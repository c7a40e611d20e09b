#!/bin/sh
./probe >reached
