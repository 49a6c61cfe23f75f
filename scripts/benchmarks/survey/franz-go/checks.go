// Ends the program at any error, however deep in a response, so that none is timed as a success.

package main

import (
	"log"
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// faultless also looks at each error and error code within a result.
func faultless[T any](result T, err error) T {
	check(err)
	eachError(reflect.ValueOf(result), check)
	return result
}

// refusals counts the errors within a result, which must all be among the expected ones.
func refusals(result any, expected ...*kerr.Error) (count int) {
	eachError(reflect.ValueOf(result), func(err error) {
		for _, refusal := range expected {
			if err == error(refusal) {
				count++
				return
			}
		}
		check(err)
	})
	return count
}

// ask sends a request that neither kgo nor kadm sends by itself.
func ask[Response kmsg.Response](to kmsg.Requestor, request kmsg.Request) Response {
	return faultless(to.Request(ctx, request)).(Response)
}

func eachError(value reflect.Value, visit func(error)) {
	switch value.Kind() {
	case reflect.Interface, reflect.Pointer:
		if err, isError := value.Interface().(error); isError {
			visit(err)
		} else {
			eachError(value.Elem(), visit)
		}
	case reflect.Map, reflect.Slice:
		if value.Type().Elem().Kind() != reflect.Uint8 {
			for _, element := range value.Seq2() {
				eachError(element, visit)
			}
		}
	case reflect.Struct:
		for field, member := range value.Fields() {
			if field.Name == "ErrorCode" {
				visit(kerr.ErrorForCode(int16(member.Int())))
			} else if field.IsExported() {
				eachError(member, visit)
			}
		}
	}
}
