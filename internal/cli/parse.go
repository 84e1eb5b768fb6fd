package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/cli/config"
)

// commandLine is a command line split into command, flags and arguments.
//
// urfave/cli stops reading flags at the first argument, so "replay KEY --dry-run" would really replay. This parser
// accepts a flag anywhere before "--".
type commandLine struct {
	path          []string
	command       command
	flags, args   []string
	help, version bool
	// flagsEnded means that the next word is an argument. wantsValue means that it is the last flag's value.
	flagsEnded, wantsValue bool
	// err is the first error in the line.
	err error
}

func parseCommandLine(root command, words []string) commandLine {
	l := commandLine{path: []string{root.name}, command: root}
	for _, word := range words {
		switch {
		case l.wantsValue:
			l.flags, l.wantsValue = append(l.flags, word), false
		case l.flagsEnded || word == "-" || !strings.HasPrefix(word, "-"):
			l.readWord(word)
		case word == "--":
			l.flagsEnded = true
		default:
			l.readFlag(word)
		}
		if l.err != nil {
			return l
		}
	}
	if l.wantsValue {
		l.err = usagef("%s needs a value", l.flags[len(l.flags)-1])
	}
	return l
}

func (l *commandLine) readWord(word string) {
	if l.command.run != nil {
		l.args = append(l.args, word)
		l.flagsEnded = l.flagsEnded || l.command.wraps
		return
	}
	switch sub, ok := l.command.subcommand(word); {
	case ok:
		l.path, l.command = append(l.path, word), sub
	case word == "help":
		l.help = true
	default:
		l.err = usagef("unknown command %q%s", word, didYouMean(word, l.command.subcommandNames()))
	}
}

func (l *commandLine) readFlag(word string) {
	typed, _, hasValue := strings.Cut(word, "=")
	name := strings.TrimPrefix(typed[1:], "-")
	switch flag := l.command.flag(name); {
	case flag != nil:
		documented, ok := flag.(cli.DocGenerationFlag)
		l.flags, l.wantsValue = append(l.flags, word), ok && documented.TakesValue() && !hasValue
	case name == "help" || name == "h":
		l.help = true
	case name == "version" && len(l.path) == 1:
		l.version = true
	default:
		hint := didYouMean("--"+name, l.command.flagNames())
		if hint == "" && l.command.run == nil {
			hint = "; put flags after the command"
		} else if hint == "" && l.command.args != "" {
			hint = "; put -- before an argument that starts with a dash"
		}
		l.err = usagef("unknown flag %q%s", typed, hint)
	}
}

// title is the command's full name, such as "backstop cases list".
func (l *commandLine) title() string { return strings.Join(l.path, " ") }

// flagsFirst returns the line with all flags before the arguments, as urfave/cli requires.
func (l *commandLine) flagsFirst() []string {
	return slices.Concat([]string{l.title()}, l.flags, []string{"--"}, l.args)
}

func didYouMean(word string, known []string) string {
	if near, ok := config.Nearest(word, known); ok {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
