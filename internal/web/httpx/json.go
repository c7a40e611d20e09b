package httpx

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"torpor/internal/sandbox"
)

// ErrTrailingData means that a body goes on after its JSON value.
var ErrTrailingData = errors.New("there is more after the first value")

// ReadJSON decodes body into value, which an empty body leaves as it is. It refuses a field that
// value lacks, since an ignored option would look to the client as if it were in force. explain
// turns a failure to read or decode into the caller's own message.
func ReadJSON(body io.Reader, value any, explain func(error) error) error {
	var text bytes.Buffer
	decoder := json.NewDecoder(io.TeeReader(body, &text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value)
	if err == nil && decoder.More() {
		err = ErrTrailingData
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return explain(err)
	}
	return sandbox.ValidateJSONText(text.Bytes())
}

// WriteJSON sends value and a newline. It fails only if value cannot be encoded, and has then
// written nothing.
func WriteJSON(w http.ResponseWriter, status int, value any) error {
	return writeJSON(w, status, value, "\n")
}

// WriteBareJSON is WriteJSON without the newline.
func WriteBareJSON(w http.ResponseWriter, status int, value any) error {
	return writeJSON(w, status, value, "")
}

func writeJSON(w http.ResponseWriter, status int, value any, end string) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(encoded, end...)) // A failure means that the client has gone.
	return nil
}

// NoContent sends status 204 if err is nil, and returns err.
func NoContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// Map converts each item. It never returns nil, so that an empty list is [] in JSON.
func Map[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
