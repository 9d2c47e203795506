import java.io.InputStream;
import java.net.URI;

/** Prints the page at a URL. It compiles for Java 8 too. */
class Fetch {
    public static void main(String[] args) throws Exception {
        InputStream page = URI.create(args[0]).toURL().openStream();
        for (int next = page.read(); next >= 0; next = page.read()) {
            System.out.write(next);
        }
        System.out.flush();
    }
}
