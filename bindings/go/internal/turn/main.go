// Turn sends one request through the bindings, and prints what came of it as JSON. The project's
// tests compare that with what the other APIs give.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"thinkrelay"
	pb "thinkrelay/thinkrelayv1"
)

var (
	address = flag.String("address", "", "the router's HOST:PORT")
	key     = flag.String("key", "", "its API key")
	asked   = flag.String("request", "", "a ChatRequest, as JSON")
	way     = flag.String("way", "chat", "chat, stream, abandon (a stream, after one event) or parse")
	tokens  = flag.String("tokens", "[]", "what to parse, as JSON")
	ending  = flag.String("ending", "stop", "how they ended: stop, length or error")
	timeout = flag.Duration("timeout", time.Minute, "for the whole turn")
)

func main() {
	flag.Parse()
	request := &pb.ChatRequest{}
	check(protojson.Unmarshal([]byte(*asked), request))
	conn, err := grpc.Dial(*address, grpc.WithInsecure())
	check(err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	defer cancel()

	client := thinkrelay.New(conn, thinkrelay.WithAPIKey(*key))
	var answer *thinkrelay.Answer
	switch *way {
	case "chat":
		answer, err = client.Chat(ctx, request)
	case "parse":
		answer, err = parse(ctx, client, request)
	default:
		answer, err = stream(ctx, client, request)
	}
	var failure *thinkrelay.Error
	if !errors.As(err, &failure) {
		check(err)
	}
	check(json.NewEncoder(os.Stdout).Encode(map[string]interface{}{
		"Answer":       answer,
		"Error":        failure,
		"Status":       status.Code(err).String(),
		"ContextEnded": errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded),
	}))
}

func stream(ctx context.Context, client *thinkrelay.Client, request *pb.ChatRequest) (*thinkrelay.Answer, error) {
	stream, err := client.Stream(ctx, request)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for {
		if _, err := stream.Recv(); err == io.EOF {
			return stream.Answer()
		} else if err != nil {
			return nil, err
		}
		if *way == "abandon" {
			stream.Close()
		}
	}
}

func parse(ctx context.Context, client *thinkrelay.Client, request *pb.ChatRequest) (*thinkrelay.Answer, error) {
	var ids []uint32
	check(json.Unmarshal([]byte(*tokens), &ids))
	prepared, err := client.Prepare(ctx, request)
	if err != nil {
		return nil, err
	}
	parser, err := client.NewParser(ctx, prepared)
	if err != nil {
		return nil, err
	}
	defer parser.Close()
	for _, id := range ids {
		if _, err := parser.Feed(id); err != nil {
			return nil, err
		}
	}
	if *ending == "error" {
		parser.Close()
	}
	_, answer, err := parser.Finish(*ending == "length")
	return answer, err
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
