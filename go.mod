module torpor

go 1.27.3

require (
	github.com/BurntSushi/toml v1.6.0 // indirect
	github.com/prometheus/client_golang v1.25.0 // indirect
	golang.org/x/text v0.44.0 // indirect
)

require golang.org/x/sys v0.50.0 // indirect
