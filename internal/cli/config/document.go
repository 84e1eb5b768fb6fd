package config

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	noBreakSpace    = "\u00a0"
	hasNoBreakSpace = "this line contains a no-break space (U+00A0); replace it with a normal space"
)

// document parses data and returns its root node, or nil after an error.
func (r *reader) document(data []byte) *yaml.Node {
	if len(data) > maxFileBytes {
		r.note(1, nil, "the file is larger than %d MiB; share repeated settings with YAML anchors", maxFileBytes>>20)
		return nil
	}
	r.bytes += len(data)
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
			r.syntaxError(data, err)
			return nil
		case len(doc.Content) == 0 || isNull(doc.Content[0]): // a stray "---"
		case root != nil:
			r.note(doc.Line, nil, "a second YAML document starts here; remove the --- line")
			return nil
		default:
			root = doc.Content[0]
		}
	}
	switch {
	case root == nil && r == r.main():
		r.note(1, nil, "the file is empty; remove it and run \"backstop init\" for a starter file")
	case root == nil: // more likely a failed copy than a team that has no topics any more
		r.note(1, nil, "the file is empty; remove it, or write \"topics:\" in it")
	case r.bounded(root, 0):
		return root
	}
	return nil
}

// bounded reports whether n, with its aliases expanded, is within the limits. It stops at the first violation.
func (r *reader) bounded(n *yaml.Node, depth int) bool {
	r.nodes++
	switch {
	case r.nodes > maxNodes:
		r.note(n.Line, nil, "with its aliases expanded, the file has more than %d keys and values; "+
			"use fewer aliases within aliases", maxNodes)
		return false
	case depth > maxDepth:
		r.note(n.Line, nil, "nested more than %d levels deep; remove the nesting, or the alias that contains itself", maxDepth)
		return false
	case len(n.Value) > maxValueBytes:
		r.note(n.Line, nil, "a key or value is longer than %d bytes; look for a quote that is not closed", maxValueBytes)
		return false
	case n.Alias != nil:
		return r.bounded(n.Alias, depth)
	}
	for _, child := range n.Content {
		if !r.bounded(child, depth+1) {
			return false
		}
	}
	return true
}

// syntaxError records a YAML syntax error. It never quotes the line, which may contain a password.
func (r *reader) syntaxError(data []byte, err error) {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		r.note(1, nil, "not valid YAML: %v", err)
		return
	}
	if load.Stage == yaml.ReaderStage {
		line := 1 + bytes.Count(data[:min(load.Mark.Index, len(data))], []byte("\n"))
		r.note(line, nil, "not text: %s; save the file as UTF-8", load.Message)
		return
	}

	// The parser notices an unclosed quote or key only several lines later, so use the line where it starts.
	line, lines := max(load.Mark.Line, 1), strings.Split(string(data), "\n")
	unclosed := strings.Contains(load.ContextMsg, "quoted scalar") || strings.Contains(load.ContextMsg, "simple key")
	if unclosed {
		line = max(load.ContextMark.Line, 1)
	}
	line = min(line, len(lines))
	text := strings.TrimLeft(lines[line-1], " ")
	inFlow := strings.Contains(load.ContextMsg, "flow")

	// A no-break space, often pasted from a web page, causes a parser error only on the next line.
	pasted := slices.IndexFunc(lines[:line], func(l string) bool {
		beforeComment, _, _ := strings.Cut(l, "#")
		return strings.Contains(beforeComment, noBreakSpace)
	})

	switch {
	case pasted >= 0:
		r.note(pasted+1, nil, hasNoBreakSpace)
	case strings.HasPrefix(text, "\t"):
		r.note(line, nil, "this line is indented with a tab, which YAML forbids; use spaces")
	case strings.HasPrefix(text, "```"):
		r.note(line, nil, "this line is a Markdown code fence; remove it")
	case inFlow && strings.Contains(text, "${"):
		r.note(line, nil, "not valid YAML: %s; inside brackets or braces, a variable needs quotes, as in \"${NAME}\"", load.Message)
	case inFlow:
		r.note(line, nil, "not valid YAML: %s; check the commas, and close the bracket or brace that opens on line %d",
			load.Message, load.ContextMark.Line)
	case strings.Contains(load.ContextMsg, "alias"), strings.HasPrefix(load.Message, "unknown anchor '."):
		r.note(line, nil, "not valid YAML: a value that starts with * is an alias; "+
			"put quotes around a cron expression or a pattern")
	default:
		r.note(line, nil, "not valid YAML: %s; check the indentation, the quotes and the space after each colon", load.Message)
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
