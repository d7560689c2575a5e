package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/internal/render"
)

// say writes a line of progress or advice.
func say(format string, args ...any) {
	var page render.Page
	page.Line(format, args...)
	fmt.Fprint(os.Stderr, page.String())
}

// show writes a result: as -o asks, or else as text.
func show[T any](a *app, result T, text func(*render.Page)) (err error) {
	var out []byte
	switch a.output {
	case "json":
		out, err = json.MarshalIndent(result, "", "  ")
		out = append(out, '\n')
	case "yaml":
		out, err = yaml.Marshal(result)
	default:
		var page render.Page
		text(&page)
		out = []byte(page.String())
	}
	if err == nil {
		_, err = os.Stdout.Write(out)
	}
	return err
}

// confirm asks, and returns an error unless the answer is yes.
func confirm(question string) error {
	fmt.Fprint(os.Stderr, question+" [y/N] ")
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	switch answer = strings.ToLower(strings.TrimSpace(answer)); {
	case answer == "y" || answer == "yes":
		return nil
	case err != nil:
		say("")
		return usage(errors.New("nobody answered, and nothing was changed: give --yes to go ahead unasked"))
	}
	return errors.New("nothing was changed")
}

// account names who is at the keyboard, by their own machine's account.
func account() string {
	name := "someone"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the name alone will do
	return name + "@" + host
}

// hideAllBut keeps kubectl's many connection flags working, and out of the help.
func hideAllBut(flags *pflag.FlagSet, shown ...string) {
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	for _, name := range shown {
		flags.Lookup(name).Hidden = false
	}
}
