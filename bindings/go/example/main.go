// Example runs a tool loop against a router, and prints the answer as it is written.
//
//	go run ./example localhost:9000
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"

	"thinkrelay"
	pb "thinkrelay/thinkrelayv1"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: example HOST:PORT")
	}
	// This form builds with every gRPC release. From 1.63 on, prefer grpc.NewClient.
	conn, err := grpc.Dial(os.Args[1], grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	client := thinkrelay.New(conn, thinkrelay.WithAPIKey(os.Getenv("THINKRELAY_API_KEY")))

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	request := &pb.ChatRequest{
		Messages: []*pb.Message{thinkrelay.User("What is the weather in Oslo?")},
		Tools: []*pb.Tool{{
			Name:           "get_weather",
			ParametersJson: `{"type": "object", "properties": {"city": {"type": "string"}}}`,
		}},
	}
	for {
		choice, err := turn(ctx, client, request)
		if err != nil {
			log.Fatal(err)
		}
		if choice.FinishReason != pb.FinishReason_FINISH_REASON_TOOL_CALLS {
			return
		}
		request.Messages = append(request.Messages, choice.Message())
		for _, call := range choice.ToolCalls {
			fmt.Printf("%s(%s)\n", call.Name, call.Arguments)
			request.Messages = append(request.Messages, thinkrelay.ToolResult(call.ID, "4 °C, rain"))
		}
	}
}

func turn(ctx context.Context, client *thinkrelay.Client, request *pb.ChatRequest) (*thinkrelay.Choice, error) {
	stream, err := client.Stream(ctx, request)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for {
		event, err := stream.Recv()
		if err == io.EOF {
			break
		} else if err != nil {
			return nil, err
		}
		fmt.Print(event.GetReasoning(), event.GetContent())
	}
	fmt.Println()
	answer, err := stream.Answer()
	if err != nil {
		return nil, err
	}
	return &answer.Choices[0], nil
}
