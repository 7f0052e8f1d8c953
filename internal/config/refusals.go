package config

// Refusals checks the text of a config that may name files which are yet to be
// supplied. It returns every error but those about files that read cannot give.
// File is empty for an error in the text itself.
func Refusals(text []byte, base string, read func(name string) ([]byte, error)) Errors {
	d := newDecoder("", base)
	d.read = func(name string) ([]byte, error) {
		data, err := read(name)
		if err != nil {
			return nil, unbundledError{}
		}
		return data, nil
	}
	d.decode(text)
	var errs Errors
	for _, e := range d.errs.sorted() {
		if e.File == d.errs.file {
			e.File = ""
		}
		// A missing file that the config does not name itself, such as an $INCLUDE, counts.
		if !e.unbundled {
			errs = append(errs, e)
		}
	}
	return errs
}
