import java.net.URI;

/** Prints the page at a URL. */
class Fetch {
    public static void main(String[] args) throws Exception {
        URI.create(args[0]).toURL().openStream().transferTo(System.out);
    }
}
