module torpor

go 1.27.3
