package harness

import (
	"strings"
	"time"
)

// Object is decoded JSON, so that tests see the names on the wire. Its methods take a dotted path,
// and give the zero value for what is absent.
type Object map[string]any

// Get returns the value at a path such as "labels.agent".
func (o Object) Get(path string) any {
	var value any = map[string]any(o)
	for name := range strings.SplitSeq(path, ".") {
		parent, _ := value.(map[string]any)
		value = parent[name]
	}
	return value
}

// String returns the string at path.
func (o Object) String(path string) string {
	value, _ := o.Get(path).(string)
	return value
}

// Number returns the number at path.
func (o Object) Number(path string) float64 {
	value, _ := o.Get(path).(float64)
	return value
}

// Bool returns the boolean at path.
func (o Object) Bool(path string) bool {
	value, _ := o.Get(path).(bool)
	return value
}

// Time returns the RFC 3339 time at path.
func (o Object) Time(path string) time.Time {
	value, _ := time.Parse(time.RFC3339Nano, o.String(path))
	return value
}
