package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"unicode/utf8"

	"torpor/internal/web/apiv1"
)

// maxReadBytes is small because whatever a tool returns takes room in the agent's context.
const maxReadBytes = 64 << 10

type readInput struct {
	InSandbox
	Path   string `json:"path" jsonschema:"a relative path is taken from the home folder"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the nextOffset of the part before"`
}

type readOutput struct {
	Content    string `json:"content"`
	Base64     bool   `json:"base64,omitempty" jsonschema:"the content is not text, and is given in base64"`
	NextOffset int64  `json:"nextOffset,omitempty" jsonschema:"absent once the whole file has been read"`
}

func (t tools) readFile(ctx context.Context, input readInput) (output readOutput, err error) {
	body, err := apiv1.Open(t.api.ReadFile(ctx, input.Sandbox, &apiv1.ReadFileParams{Path: input.Path, Offset: input.Offset}))
	if err != nil {
		return output, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxReadBytes+1))
	if err != nil {
		return output, err
	}
	if end := maxReadBytes; len(data) > end {
		for end > maxReadBytes-utf8.UTFMax && !utf8.RuneStart(data[end]) {
			end--
		}
		data, output.NextOffset = data[:end], input.Offset+int64(end)
	}
	output.Content = string(data)
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		output.Content, output.Base64 = base64.StdEncoding.EncodeToString(data), true
	}
	return output, nil
}

type writeInput struct {
	InSandbox
	Path    string `json:"path" jsonschema:"a relative path is taken from the home folder"`
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"the content is given in base64"`
}

type writeOutput struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

func (t tools) writeFile(ctx context.Context, input writeInput) (output writeOutput, err error) {
	data := []byte(input.Content)
	if input.Base64 {
		if data, err = base64.StdEncoding.DecodeString(input.Content); err != nil {
			return output, fmt.Errorf("content: %w", err)
		}
	}
	file, err := apiv1.Decode[apiv1.GuestFile](
		t.api.WriteFileWithBody(ctx, input.Sandbox, &apiv1.WriteFileParams{Path: input.Path}, "application/octet-stream", bytes.NewReader(data)))
	return writeOutput{Path: file.Path, Size: file.Size}, err
}
