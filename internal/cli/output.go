package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/render"
)

// notify writes a line of progress or advice to standard error.
func notify(format string, args ...any) { fmt.Fprint(os.Stderr, render.Text(line(format, args...))) }

func line(format string, args ...any) func(*render.Page) {
	return func(p *render.Page) { p.Line(format, args...) }
}

// print writes a command's result to standard output: marshalled if -o asks for that, and otherwise as text.
func (a *app) print(result any, text func(*render.Page)) (err error) {
	var out []byte
	switch a.output {
	case "json":
		out, err = json.MarshalIndent(result, "", "  ")
		out = append(out, '\n')
	case "yaml":
		out, err = yaml.Marshal(result)
	default:
		out = []byte(render.Text(text))
	}
	if err == nil {
		_, err = os.Stdout.Write(out)
	}
	return err
}

// confirm asks a question, and returns an error unless the answer is yes.
func confirm(question string) error {
	fmt.Fprint(os.Stderr, question+" [y/N] ")
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	switch answer = strings.ToLower(strings.TrimSpace(answer)); {
	case answer == "y" || answer == "yes":
		return nil
	case err != nil:
		notify("")
		return exit.Usage.Errorf("nobody answered, and nothing was changed: give --yes to go ahead without the question")
	}
	return errors.New("nothing was changed")
}

// saveFile writes to a temporary name and then renames, so that a failure leaves an earlier file as it was. The path - is standard output.
func saveFile(path string, write func(io.Writer) error) error {
	if path == "-" || path == "" {
		return write(os.Stdout)
	}
	draft := path + ".part"
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		draft = path // a device, a pipe or a link is written to, and never replaced
	}
	file, err := os.Create(draft)
	if err != nil {
		return exit.Usage.Errorf("%w: name a file in a folder that you can write to", err)
	}
	if err := errors.Join(write(file), file.Close()); draft == path {
		return err
	} else if err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, path)
}
